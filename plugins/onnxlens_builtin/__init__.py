"""The plugins that come with onnxlens. They use nothing that a third party could not."""
