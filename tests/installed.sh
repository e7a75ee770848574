#!/usr/bin/env bash
# Installs this tree as users do, from a wheel and from a git URL, and uses each installation
# in a clean environment outside the checkout. With --jobs, it then installs the extras too, and
# shares the jobs of jobs.sh between the two. `make installed` does both.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export INSITU_CACHE=$work/cache PIP_DISABLE_PIP_VERSION_CHECK=1

# A repository of its own has the uncommitted edits too, and none of what git ignores.
snapshot() { git --git-dir="$work/origin" --work-tree="$root" "$@"; }
git init --quiet --bare "$work/origin"
snapshot add --all
snapshot -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false \
  commit --quiet --message Snapshot
cd "$work"
git clone --quiet origin clone

"${PYTHON:-python3}" -m venv tools
pip() { "$work/tools/bin/pip" --quiet "$@"; }
pip wheel --no-deps --wheel-dir dist ./clone

use() (
  echo "Installing $2"
  tools/bin/python -m venv --without-pip "$1"
  pip --python "$1/bin/python" install --no-compile "$2"
  mkdir "$1/job"
  cd "$1/job"
  ../bin/insitu examples >/dev/null
  cp examples/{classifier.mlir,demo.py} .
  printf 'id,lower,upper,size\na,0,2,64\nb,1,3,64\n' >buffers.csv
  echo '!t = tensor<1000000xf32> func.func @main(%x: !t) -> !t {
    %y = math.exp %x : !t  return %y : !t }' >large.mlir

  # Templates and py.typed too.
  diff -r -x __pycache__ -x examples "$work/clone/src/insitu" ../lib/python*/site-packages/insitu
  diff -r "$work/clone/examples" examples
  # Nothing else is on the PATH: no compiler, no linker, no LLVM.
  bin=$work/$1/bin
  alone() { PATH=$bin "$@"; }
  says() { [[ $(alone "${@:2}") == *"$1"* ]] || { echo "'${*:2}' did not say '$1'" >&2 && false; }; }

  version=$(alone python -c 'from importlib.metadata import version; print(version("insitu"))')
  says "insitu $version" insitu --version
  says "insitu $version" python -m insitu --version
  says "insitu-opt $version" insitu-opt --version
  says "equal to NumPy's" python demo.py
  says "tensor<32x4xf32>" insitu run classifier.mlir --random-inputs
  says "median" insitu bench classifier.mlir --seconds 0
  says "memref<32x4xf32>" insitu-opt classifier.mlir --insitu-bufferize
  says "b,1,3,64," insitu plan buffers.csv -o -
  says "</html>" insitu explain classifier.mlir --html -
  says pthread_create insitu compile large.mlir --threads 2 --emit llvm -o -
  alone insitu compile classifier.mlir -o classifier.o
  cc -I. examples/c/main.c classifier.o -lm -o main
  ./main
)

use from-wheel dist/insitu-*-py3-none-any.whl
use from-git "git+file://$work/origin"

# Each installation gets only the extras that its jobs need.
do_jobs() (
  mkdir "$1/jobs"
  cd "$1/jobs"
  PATH=$work/$1/bin:$PATH "$root/tests/jobs.sh" "${@:2}"
)

if [[ ${1-} == --jobs ]]; then
  pip --python from-wheel/bin/python install --no-compile "$(echo dist/*.whl)[onnx,tflite]" \
    onnxruntime tflite-micro
  do_jobs from-wheel library firmware schedule
  pip --python from-git/bin/python install --no-compile \
    "insitu[chat,jax,test] @ git+file://localhost$work/origin" torch==2.13.0 gguf
  do_jobs from-git text filter measurements
fi
