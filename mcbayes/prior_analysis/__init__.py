"""Analysis of a prior from its values: support, propriety, and a reference distribution from which to draw."""
