"""The passes of `insitu-opt`: names and options for stages that live in other packages."""
