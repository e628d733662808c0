"""The study: proposing, fitting, judging and blending trials."""
