"""The learners that estimate a model and plan on it."""
