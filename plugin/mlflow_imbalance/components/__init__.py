"""Provides learners, class weights, resamplers, calibrators, and search spaces over them."""
