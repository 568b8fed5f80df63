"""The files that let Gradescope and GitHub Classroom run the grader."""
