"""Learners, class weights, resamplers, calibrators, and the spaces that combine them."""
