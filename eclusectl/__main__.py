from eclusectl.cli import main

main(prog_name="ecluse")
