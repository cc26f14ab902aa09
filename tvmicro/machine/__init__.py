"""Programs below the graph, and the machines that run them. Nothing here knows of networks."""
