"""Second looks at a check whose sides agree, for faults that agreement cannot show."""
