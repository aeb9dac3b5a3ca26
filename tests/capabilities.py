"""Prints the README's table of capabilities from the recorded matrix. `nox -s readme` puts it there."""

from kvcompat.matrix.record.config import bundled_matrix
from kvcompat.matrix.reports.model_report import spans
from kvcompat.matrix.reports.report import build_report

CAPABILITIES = {
    "Read, write, copy, crop, reorder and reset a cache": "read write eviction copy truncate reorder reset",
    "Decoding loops, greedy generation and beam search": "prefill decode continuation greedy beam left-padding",
    "Evict tokens with a policy, such as SnapKV or H2O": "compress snapkv streaming-llm h2o adakv",
    "Your own cache class": "list-cache",
    "Quantized caches": "quantized quantized-generate",
    "Static caches": "static static-all-models",
    "FlashAttention-2, on a reference kernel": "flash",
    "Run old code through adapters, or unchanged in legacy mode": "port legacy legacy-safety",
}


def table():
    report, releases = build_report(matrix := bundled_matrix()), matrix.catalog.versions
    lines = ["| Capability | Releases of transformers on which it passes through the shims |", "| --- | --- |"]
    for title, features in CAPABILITIES.items():
        passing = [one for one in releases if all(report.state(one, name).is_accepted for name in features.split())]
        lines.append(f"| {title} | {spans(passing, releases) or 'none'} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
