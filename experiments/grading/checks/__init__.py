"""The checks of the assignment's steps. They share no formula with hw3.py."""
