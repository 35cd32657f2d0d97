"""Detection on real footage: a pretrained detector with a memory, or a model of your own."""
