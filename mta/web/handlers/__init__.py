"""One thin file for each noun of the API. Importing a file registers its endpoints."""
