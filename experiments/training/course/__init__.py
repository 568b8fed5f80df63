"""The course's class, and all the code that inspects or adapts a student's version of it.

- `ranker`: `CourseRanker`, whose methods `hw3.LambdaRankHW` inherits.
- `weights`: `QueryWeighting`, its base class, which applies query weights to a student's updates.
- `discovery`: finds a student's classes, and the arguments of their constructors.
- `instances`: `CourseInstance`, through which the grader calls an object of such a class.
- `adapter`: `adapt_to_overrides`, through which an experiment trains with such a class.

Only these modules use the private attributes of `CourseRanker`. `discovery` and `instances` do not
import JAX, which a class in plain NumPy does not need.
"""
