"""Connected components of the links between examples."""

import numpy as np


def find_components(node_count: int, edges: np.ndarray) -> np.ndarray:
    """Return the smallest node of each node's component, int64 (node_count,).

    `edges` is int (edge_count, 2).
    """
    if not len(edges):
        return np.arange(node_count)
    from scipy.sparse import coo_array, csgraph  # slow to import

    adjacency = coo_array((np.ones(len(edges), bool), tuple(edges.T)), (node_count, node_count))
    labels = csgraph.connected_components(adjacency, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]
