add_library(cld_proto STATIC channel.c recycler.c tcp.c types.c unknown.c unpack.c)
cld_add_schema(cld_proto cld)
cld_add_schema(cld_proto worker)
