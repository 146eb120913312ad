run: failing.py
error: not have been used in the graph
buggy:
- xitorch==0.2.0
- scipy==1.17.1
mended:
- xitorch==0.3.0
- scipy==1.17.1
cause: The root finder takes all parameters of the module that owns the function as its inputs. Its backward differentiates
  the function with respect to all of them without allowing unused ones, and the output head plays no part in the
  function.
root_cause:
- xitorch/optimize/rootfinder.py:300
- xitorch/optimize/rootfinder.py:301
labelled_by: model
source: https://github.com/xitorch/xitorch/commit/5d27aba62e1136c6f8c2e47bdb0cf766ce1fc6dd
party: library
