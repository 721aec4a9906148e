"""Choose among actions: context → features → model → policy → ledger → decision, and back for outcomes."""
