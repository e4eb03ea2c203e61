"""The parts of `gaitfuse tune`: study files, choosing trials, running them, and reports."""
