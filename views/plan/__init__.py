"""The typed plan: what every front end produces and the back end compiles."""
