"""Using a trained model: recommendations, explanations and export."""
