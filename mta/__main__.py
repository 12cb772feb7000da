from ecluse.daemon import main
from mta.main import serve

main(serve)
