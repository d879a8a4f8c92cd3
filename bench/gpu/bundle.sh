#!/bin/sh
# Packs the committed source, this Deno and the packages that `bench:gpu` needs into one archive,
# for a machine with no network. There: `tar xf rematch-gpu.tar.xz && rematch-gpu/run`.
set -eu

out=${1:-rematch-gpu.tar.xz}
source=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/rematch-gpu
mkdir -p "$bundle/source"

git -C "$source" archive HEAD bench deno.json envs kernels LICENSE models trainers util |
  tar x -C "$bundle/source"
cp "$(deno eval 'console.log(Deno.execPath())')" "$bundle/deno"
# The packages go in node_modules: Deno's own cache is laid out by the registry that filled it.
(
  cd "$bundle/source"
  deno eval 'const config = JSON.parse(Deno.readTextFileSync("deno.json"));
    Deno.writeTextFileSync("deno.json", JSON.stringify({ ...config, nodeModulesDir: "auto" }));'
  deno install --quiet --entrypoint bench/gpu/main.ts
)

cat >"$bundle/run" <<'RUN'
#!/bin/sh
here=$(cd "$(dirname "$0")" && pwd)
export DENO_DIR="$here/cache" DENO_NO_UPDATE_CHECK=1
exec "$here/deno" run -A --cached-only "$here/source/bench/gpu/main.ts" "$@"
RUN
chmod +x "$bundle/run"

tar c -C "$work" rematch-gpu | xz -3 -T0 >"$out"
echo "$out: $(($(wc -c <"$out") / 1048576)) MiB"
