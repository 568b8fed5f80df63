"""Cross-validation as independent jobs, its result, its output directory, and tuning.

Experiment -> Job -> Run -> ExperimentResult
"""
