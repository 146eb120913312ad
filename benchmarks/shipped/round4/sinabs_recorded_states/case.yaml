run: failing.py
check: no-grad
buggy:
- sinabs==1.1.5
- pbr==6.1.0
- setuptools==69.5.1
mended:
- sinabs==1.1.6
- pbr==6.1.0
- setuptools==69.5.1
cause: The neuron's states are detached as they are recorded. A loss on the recorded membrane potentials reaches
  neither the neuron's time constant nor any layer before it.
root_cause:
- sinabs/layers/functional/lif.py:84
labelled_by: maintainers
source: https://github.com/synsense/sinabs/commit/e03640a572de8f6ad980c839c44a03c0550da9a0
party: library
