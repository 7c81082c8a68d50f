"""Lucene queries over a workspace, compiled to SQL whose values are all bound."""
