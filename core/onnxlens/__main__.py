from onnxlens.cli import main

main()
