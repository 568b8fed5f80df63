"""The commands of hw3 itself, one module each, and the names of the other systems."""

from experiments.console.commands import Command, CommandGroup

COMMANDS = CommandGroup(
    "Cross-validate rankers by NDCG@10.",
    {
        "train": Command("train one model and save it", f"{__name__}.train", "workbench"),
        "predict": Command("score rows with a saved model", f"{__name__}.predict", "workbench"),
        "evaluate": Command("measure any tool's scores or runs", f"{__name__}.evaluate"),
        "compare": Command("compare saved runs, without training again", f"{__name__}.compare"),
        "tune": Command("search a ranker's hyperparameters", f"{__name__}.tune", "workbench"),
        "importance": Command(
            "measure a model's feature importance", f"{__name__}.importance", "workbench"
        ),
        "explain": Command(
            "split each score into its features' contributions", f"{__name__}.explain", "workbench"
        ),
        "export": Command(
            "write a model as ONNX, or for a search engine", f"{__name__}.export", "workbench"
        ),
        "features": Command(
            "retrieve documents for queries, and write their features",
            "experiments.retrieval.command",
        ),
        "convert": Command("write data as a memory-mapped dataset", f"{__name__}.convert"),
        "starter": Command("write the homework for a course to distribute", f"{__name__}.starter"),
        "check": Command("give feedback on one submission", f"{__name__}.check"),
        "grade": Command("grade a directory or zip file of submissions", f"{__name__}.grade"),
        "autograder": Command("write an autograder for Gradescope", f"{__name__}.autograder"),
        "synthetic": Command("write the built-in synthetic data set", f"{__name__}.synthetic"),
    },
    default=Command("cross-validate rankers", f"{__name__}.cross_validate", "workbench"),
)

SYSTEMS = {
    "clicks": "click models; unbiased, online and federated learning",
    "diversity": "rankings that cover a query's subtopics",
    "multilabel": "rank the labels of each item",
    "pamir": "rank images for text queries",
    "similarity": "text, image and image-text embeddings, and search",
}
