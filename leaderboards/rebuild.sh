#!/usr/bin/env bash
# Runs every published row again, from a cold cache.  Usage: rebuild.sh [DATA_FOLDER]
set -euo pipefail
boards="$(cd "$(dirname "$0")" && pwd)"
cd "${1:-$boards/../../shared/data}"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
export HISTOZOO_CACHE="$scratch/cache"

run() { histozoo run "${@:2}" --out "$scratch/$1"; }

# Only the results are kept. Weights are large, and pictures hold the data's pixels.
publish() {
    rm -rf "${boards:?}/$1" "$scratch/$1"/results/*/{models,pictures}
    mkdir "$boards/$1"
    cp -r "$scratch/$1/results" "$boards/$1"
    histozoo leaderboard "$boards/$1" > /dev/null
}

patches() {
    run "$1" classify "${@:2}" -b colour -b lbp -b resnet18 -b resnet50 -b facebook/dinov2-small \
        --head logistic --head linear-svm --head rbf-svm --head knn --preset quick --preset best
    publish "$1"
}
patches kather2016-unseen-slides --data kather2016.csv
patches kather2016-random-tiles --data kather2016.csv --split random

run pcam-1000 classify --data pcam-1000.csv -b resnet18:size_px=96 --strategy frozen \
    --strategy head-only --strategy last-stages --strategy lora --strategy finetune --strategy scratch
patches pcam-1000 --data pcam-1000.csv

python "$boards/assemble_slides.py" kather2016.csv "$scratch/assembled"
cd "$scratch/assembled"
slides=(kather2016-assembled-slides frozen-section --data slides-assembled-from-kather2016.csv -b resnet18)
run "${slides[@]}" --aggregator smoothed-max --aggregator mean-pool --aggregator abmil
run "${slides[@]}" --fractions 1 --aggregator smoothed-max --aggregator top-k:k=1 \
    --corrector none --corrector neighbours --corrector temperature
publish kather2016-assembled-slides
python "$boards/lesion_sizes.py" slides-assembled-from-kather2016.csv "$boards/${slides[0]}" > "$boards/${slides[0]}/lesion-sizes.md"

for suite in cardiovascular glut1 frozen-section; do
    run "$suite-synthetic" "$suite"
    publish "$suite-synthetic"
done
