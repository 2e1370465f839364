"""The structures that compiled code keeps its state in, each written once and specialised for every use."""
