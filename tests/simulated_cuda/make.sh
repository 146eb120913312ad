#!/usr/bin/env bash
# make.sh PYTHON DIR: makes DIR/bin/python, in which "cuda" works on PYTHON's CPU build of
# torch 2.13. It needs g++. Use it as `reduce --python DIR/bin/python`.
#
# Real: the CUDA dispatch key, and backward on autograd's device thread. Kernels are the CPU's.
# Modelled from the docs: no fork after the driver starts, the driver's write to /proc, and an
# asynchronous assert in index_select. Absent: streams, memory limits, cuDNN, a second device.
# A pass here is no pass on a GPU. SIMULATED_CUDA_LOG=/dev/shm/FILE gets a line for each context.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
python=$1 target=$2
"$python" -m venv --without-pip "$target"
packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
theirs=$(packages "$python") ours=$(packages "$target/bin/python")
build() {
  g++ -std=c++20 -shared -fPIC "$here/$1.cpp" -o "$ours/simulated_$1.so" \
    -I"$theirs/torch/include" -L"$theirs/torch/lib" -lc10 -ltorch_cpu -Wl,-rpath,"$theirs/torch/lib"
}
build hooks &
build device
wait $!
cp "$here"/*.py "$ours"
printf '%s\nimport after_torch; after_torch.load("simulated_cuda")\n' "$theirs" > "$ours/simulated_cuda.pth"
"$target/bin/python" -c 'import torch; torch.ones(1, device="cuda", requires_grad=True).exp().backward()'
