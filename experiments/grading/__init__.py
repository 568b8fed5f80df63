"""For a course: distribute the homework, check one submission, and grade a class.

submissions -> execution -> checks -> Grade, with a rubric -> gradebook, autograders
"""

from experiments.grading.checks.lambda_function import Verdict, check_lambda_function

__all__ = ["Verdict", "check_lambda_function"]
