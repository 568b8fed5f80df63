"""The LETOR text format: `LABEL qid:QID 1:VALUE 2:VALUE ... # COMMENT`."""
