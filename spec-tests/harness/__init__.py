"""What suites, generators and benchmarks share."""

import os

# These report usage to their makers by default, and read the setting when they are imported.
os.environ |= {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
