"""Apple's CoreML, in its NeuralNetwork and MLProgram formats."""
