# Removes from a CycloneDX document each crate that has no line `NAME vVERSION` in $compiled.
($compiled | split("\n")) as $kept
| [.components[]?
    | select(.purl // "" | startswith("pkg:cargo/"))
    | select("\(.name) v\(.version)" | IN($kept[]) | not)
    | ."bom-ref"] as $gone
| del(.components[]? | select(."bom-ref" | IN($gone[])))
| del(.dependencies[]? | select(.ref | IN($gone[])))
| del(.dependencies[]?.dependsOn[]? | select(IN($gone[])))
