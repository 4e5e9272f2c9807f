"""The parts of a DataLoader. The package has this name because programs import from it."""
