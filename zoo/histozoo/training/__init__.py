"""The one Lightning module and trainer, and the models that they leave."""
