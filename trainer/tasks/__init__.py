"""Everything that differs between word classification and sentence transcription, behind the `Task` interface."""
