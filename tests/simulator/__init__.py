"""The real daemon on a scheduler, a disk and a network that a seed controls, audited by an independent model."""
