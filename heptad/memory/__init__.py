"""Long-term memory in three tiers, and collections of documents."""
