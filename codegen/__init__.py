"""Build time only: turns the operator table into C++."""
