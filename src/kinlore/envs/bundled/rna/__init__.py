"""RNA design: find a sequence that folds into a given structure. ViennaRNA does the folding."""
