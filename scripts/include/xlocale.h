/* conda-forge's PostgreSQL headers ask for this file, which glibc 2.26 folded into locale.h. */
#include <locale.h>
