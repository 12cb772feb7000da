from ecluse import daemon
from statd.main import serve

daemon.main(serve)
