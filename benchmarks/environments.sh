# Sourced by the scripts beside it: makes the environments that they need.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
environments=${XDG_CACHE_HOME:-$HOME/.cache}/unischema/benchmarks/environments

# environment NAME [PIP ARGUMENT...]: made once, and updated when what it should hold changes.
environment() {
    local folder=$environments/$1 requirements=$checkout/benchmarks/requirements/$1.txt wanted
    shift
    wanted=$(cat "$requirements" && echo "$@" && sed "/^\[tool/,\$d" "$checkout/pyproject.toml")
    [[ $folder == */main || $folder == */survey ]] && wanted+=$(cat "$checkout"/unischema/native/*.[ch] | cksum)
    [[ -f $folder/installed && $(<"$folder/installed") == "$wanted" ]] && return
    echo "Setting up $folder" >&2
    if command -v uv >/dev/null; then
        uv venv --quiet --allow-existing --python "${PYTHON:-python3}" "$folder"
        uv pip install --quiet --compile-bytecode --python "$folder/bin/python" -r "$requirements" "$@"
    else
        "${PYTHON:-python3}" -m venv "$folder"
        "$folder/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements" "$@"
    fi
    echo "$wanted" >"$folder/installed"
}

suite() {
    environment main --editable "$checkout[spark,s3]"
    environment peers --editable "$checkout[s3]"
    environment ffcv
    PYTHONPATH=$checkout exec "$environments/main/bin/python" -m benchmarks.suite "$@"
}
