"""The checks of `ecluse check`. Each returns findings, and none changes anything or sends mail."""
