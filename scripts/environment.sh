# Sourced by the project's shell scripts: makes Python environments and keeps them up to date.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

fail() {
  echo "Error: $*" >&2
  exit 2
}

# find_python [CANDIDATE...]: the first that is Python 3.11 or newer.
find_python() {
  local candidate
  for candidate in "$@" python3 python3.13 python3.12 python3.11 python; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  fail "unischema needs Python 3.11 or newer, and none is on the PATH. Install one."
}

# ensure_environment FOLDER NAME PIP_ARGUMENT...: installs once for each NAME, and again when the pins or the C files change.
ensure_environment() {
  local folder=$1 stamp=$1/.installed-$2 wanted python
  shift 2
  wanted=$(cd "$checkout" && { echo "$checkout $*"; cat pyproject.toml unischema/native/*.[ch] constraints/*.txt tests/requirements/*.txt; } | cksum)
  [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
  echo "Setting up $folder. This takes a few minutes, once." >&2
  if ! "$folder/bin/python" -m pip --version >/dev/null 2>&1; then
    python=$(find_python ${PREFERRED_PYTHON:-}) || exit
    "$python" -m venv "$folder" >&2 || fail "$python can't make an environment. On Debian or Ubuntu, install python3-venv."
  fi
  (
    cd "$checkout"
    # uv is many times faster, but it doesn't read pip's settings, so pip remains the fallback.
    { "$folder/bin/python" -m pip install --quiet --disable-pip-version-check uv &&
      "$folder/bin/uv" pip install --quiet --python "$folder/bin/python" "$@"; } 2>/dev/null ||
      "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
  ) >&2 || fail "The packages couldn't be installed into $folder. See pip's message above."
  echo "$wanted" >"$stamp"
}
