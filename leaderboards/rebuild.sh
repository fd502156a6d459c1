#!/usr/bin/env bash
# Runs every published row again, from a cold cache.  Usage: rebuild.sh [DATA_FOLDER]
set -euo pipefail
boards="$(cd "$(dirname "$0")" && pwd)"
cd "${1:-$boards/../../shared/data}"
HISTOZOO_CACHE="$(mktemp -d)"
export HISTOZOO_CACHE
trap 'rm -rf "$HISTOZOO_CACHE"' EXIT

grid=(-b colour -b lbp -b resnet18 -b resnet50 -b facebook/dinov2-small
      --head logistic --head linear-svm --head rbf-svm --head knn)
board() {
    rm -rf "${boards:?}/$1"
    histozoo run classify "${grid[@]}" --out "$boards/$1" "${@:2}"
}
board kather2016-unseen-slides --data kather2016.csv
board kather2016-random-tiles --data kather2016.csv --split random
board pcam-1000 --data pcam-1000.csv
for strategy in head-only last-stages lora finetune scratch; do
    histozoo run classify --data pcam-1000.csv -b resnet18 --strategy "$strategy" --out "$boards/pcam-1000"
done

rm -rf "$boards/presets"
for data in kather2016.csv "kather2016.csv --split random" pcam-1000.csv; do
    # shellcheck disable=SC2086
    histozoo run classify --data $data --preset best --preset quick -b resnet50 --out "$boards/presets"
done

python "$boards/assemble_slides.py" kather2016.csv "$HISTOZOO_CACHE/assembled"
cp -r pcam pcam-1000.csv "$HISTOZOO_CACHE/assembled"
cd "$HISTOZOO_CACHE/assembled"
out="$boards/kather2016-assembled-slides"
rm -rf "$out"
histozoo run frozen-section --data slides-assembled-from-kather2016.csv --pretrain-data pcam-1000.csv \
    --option resnet18:size_px=96 --out "$out"
out="$boards/kather2016-assembled-correctors"
rm -rf "$out"
histozoo run frozen-section --data slides-assembled-from-kather2016.csv -b resnet18 --fractions 1 \
    --corrector none --corrector neighbours --corrector temperature --corrector temperature+neighbours \
    --aggregator smoothed-max --aggregator top-k:k=1 --out "$out"
python "$boards/lesion_sizes.py" slides-assembled-from-kather2016.csv "$out" > "$out/lesion-sizes.md"

# Weights are large, and pictures hold the data's pixels.
rm -rf "$boards"/*/results/*/{models,pictures} "$boards"/*/{pretraining,tissue,pictures.html}
for results in "$boards"/*/results; do
    histozoo leaderboard "$(dirname "$results")" > /dev/null
done
