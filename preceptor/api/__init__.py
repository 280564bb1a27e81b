"""The public Python API, a module for each topic. `preceptor` exports its names."""
