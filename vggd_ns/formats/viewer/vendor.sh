#!/usr/bin/env bash
# Remakes spark.js.gz and LICENSES.txt from npm.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

libraries=(@sparkjsdev/spark@2.4.0 three@0.188.0)
npm install --silent --no-save --prefix . "${libraries[@]}" esbuild
cat > entry.js <<'END'
export { Matrix4, PerspectiveCamera, Scene, Vector3, WebGLRenderer } from "three";
export { ExtSplats, SparkRenderer, SplatMesh, utils } from "@sparkjsdev/spark";
END
node_modules/.bin/esbuild entry.js --bundle --minify --format=esm --legal-comments=eof | gzip -9n > "$here/spark.js.gz"
for library in "${libraries[@]}"; do
  printf '%s\n\n%s\n\n' "$library" "$(cat "node_modules/${library%@*}/LICENSE")"
done > "$here/LICENSES.txt"
