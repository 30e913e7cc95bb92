"""Many runs at once: experiments, the local pool and clusters."""
