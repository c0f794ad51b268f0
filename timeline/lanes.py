"""The lanes that mean the same in measured, simulated and imported runs of a prover."""

CALLER = "caller"
"""The thread that asked for the work, unless it has a lane of its own."""

PREP_THREAD = "prep thread"
"""A thread that each proof starts beside the device's work."""

POOL = "g2 threads"
"""The CPU threads that all proofs share."""

THREADS_OF = "threads of "
"""With a lane or a stage after it, the setting of a trace that says how many threads that uses."""
