"""Changed copies of a model: parts of it, wider types, added noise, other forms."""
